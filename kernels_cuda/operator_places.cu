// The place in a table of the window that starts at each letter; `none` if it holds an unknown letter.
//
// A block owns ITEM windows, and stages their letters in shared memory. Sums wrap around, so a step can be negative.
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) operator_places(
    i64 items, Array<const u8> codes, i32 size, Array<const u32> steps, u32 origin, u32 none, Array<u32> places) {
    __shared__ u8 letters[ITEM + MAX_WINDOW];
    __shared__ u32 step_of[MAX_WINDOW];
    const i64 first = i64(blockIdx.x) * ITEM;
    const int window = steps.shape[0], count = min(i64(ITEM), places.shape[0] - first);
    for (int i = threadIdx.x; i < count + window - 1; i += THREADS) letters[i] = codes[first + i];
    if (threadIdx.x < window) step_of[threadIdx.x] = steps[threadIdx.x];
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += THREADS) {
        u32 place = origin;
        bool known = true;
        for (int position = 0; position < window; ++position) {
            place += letters[i + position] * step_of[position];
            known &= letters[i + position] < size;
        }
        places[first + i] = known ? place : none;
    }
}

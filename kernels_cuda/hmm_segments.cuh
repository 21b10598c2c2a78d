// Any model as states that emit segments, in natural logarithms. hmm/textbook/segments.py describes the fields.
#pragma once
#include "common.cuh"

struct Edges {
    Array<const i64> offsets, others;
    Array<const f64> weights;
};

struct Durations {
    Array<const i64> offsets;
    Array<const f64> probability, survival, stay;
};

from .linear import KernelOperator as KernelOperator
from .linear import kernel_operator as kernel_operator

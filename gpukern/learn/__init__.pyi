from .estimators import KernelClassifier as KernelClassifier
from .estimators import KernelRegressor as KernelRegressor
from .estimators import StringKernel as StringKernel
from .fisher import fisher_matrix as fisher_matrix
from .fisher import fisher_scores as fisher_scores
from .model import StringModel as StringModel

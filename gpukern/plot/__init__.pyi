from .figures import saving as saving
from .matrices import heatmap as heatmap
from .matrices import kernel_pca as kernel_pca
from .sources import choose_record as choose_record
from .sources import read_matrix as read_matrix
from .tracks import contributions as contributions
from .tracks import states as states

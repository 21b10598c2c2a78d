from .scan_files import write_scan as write_scan
from .scans import scan as scan
from .variant_files import write_variant_effects as write_variant_effects
from .variants import VariantEffects as VariantEffects
from .variants import variant_effects as variant_effects

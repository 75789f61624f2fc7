"""`layerwatch detectors`"""

import logging

from layerwatch.detectors import DEFAULT_DETECTOR
from layerwatch.errors import InputError

log = logging.getLogger(__name__)


def detectors() -> None:
    """List the names that --detector takes, with their options."""
    from layerwatch.detectors.registry import find_method, method_names

    print(f"The default is {DEFAULT_DETECTOR}. Set options as in cosine-irw:pooling=first,seed=3.")
    print("Each option's default stands first.\n")
    for name in method_names():
        try:
            print(f"{name:<25} {find_method(name).usage()}".rstrip())
        except InputError as error:
            log.warning("%s", error)

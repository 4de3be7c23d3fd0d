"""What the Slurm plugin runs, as the user: `python -I -S entry.py VERB`. See runtime/verbs.py."""

import gc
import os
import sys

if __name__ == "__main__":
    # Last, so that a package installed beside ours cannot stand in for a standard module.
    sys.path.append(os.path.realpath(__file__).rsplit("/", 3)[0])
    gc.set_threshold(100_000)  # A warm start makes no garbage that is worth a search.
    from gpuhealth.containers.runtime.verbs import main

    os._exit(main(sys.argv[1:]))

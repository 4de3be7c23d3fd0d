"""A warm `srun true` in a container beside a plain one, on the tests' real Slurm. It needs root."""

import json
import statistics
import sys

from tests.support.container_cluster import ContainerCluster
from tests.support.images import Image, base_layer, layer

RUNS = 41
GOAL = 2.0
LAYERS, SMALL_FILES, LARGE_FILE_BYTES = 15, 8000, 100 * 10**6

# Run as the user, so that only srun is timed.
TIMER = """
import json, subprocess, sys, time
def seconds(flags):
    time.sleep(0.1)  # or the epilog of the job before would slow every case but the first
    started = time.perf_counter()
    subprocess.run(["srun", "--quiet", "--gres=gpu:1", *flags, "true"], check=True)
    return time.perf_counter() - started
print(json.dumps([seconds(flags) for flags in json.loads(sys.argv[1])]))
"""


def large_image() -> Image:
    def part(number: int) -> bytes:
        files = {f"opt/{number}/{each // 10}/{each}": b"x" for each in range(SMALL_FILES)}
        return layer(files | {f"opt/{number}/library": bytes(LARGE_FILE_BYTES)})

    return Image([base_layer(), *map(part, range(LAYERS))])


def measure(cluster: ContainerCluster) -> bool:
    push = cluster.registry.push
    images = {"small": push(Image([base_layer()]), "small"), "large": push(large_image(), "large")}
    cluster.configure(images, tag_lifetime=60)  # the default
    cases = {"no container": []}
    for size, reference in images.items():
        cases[f"{size} image, by name"] = [f"--container-name={size}"]
        cases[f"{size} image, by reference"] = [f"--container-image={reference}"]
    # A round at a time, since a user's command has a minute. The first pulls, and is left out.
    timer = cluster.python, "-c", TIMER, json.dumps(list(cases.values()))
    rounds = [cluster.as_user(*timer).json for _ in range(1 + RUNS)]
    times = [sorted(each) for each in zip(*rounds[1:], strict=True)]
    plain = statistics.median(times[0])
    print(f"`srun true` on a simulated MI300X node, {RUNS} runs of each in turn (goal {GOAL:g} times)")
    for name, each in zip(cases, times, strict=True):
        median, slow = statistics.median(each), each[RUNS * 9 // 10] * 1000
        print(f"{name:<27}{median * 1000:6.1f} ms, {median / plain:.2f} times; 90% within {slow:.0f} ms")
    return max(map(statistics.median, times)) <= GOAL * plain


if __name__ == "__main__":
    # Hooks would slow the plain job too, and so flatter the ratio.
    with ContainerCluster(["mi300x"], hooks=()) as started:
        met = measure(started)
    sys.exit(not met)

"""The cgroup that a container's programs find, under Slurm on cgroup v2."""


def test_the_steps_memory_limit_is_where_programs_look(cluster):
    script = "cd /sys/fs/cgroup && cat memory.max && test -e cpu.max && ! echo max > memory.max"
    assert cluster.lines("-n2", "--mem=300M", cluster.image, script=script) == [str(300 * 2**20)] * 2

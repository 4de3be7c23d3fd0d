/* Cgroups of our own within the step's, under cgroup v2. All of this is for slurmstepd, as root. */
#include "plugin.h"

#include <pthread.h>
#include <semaphore.h>
#include <time.h>

enum { MOST_DEPTH = 16, EMPTYING_TRIES = 200 };

static char *text_of(const char *path)
{
    char *text = NULL;
    size_t room = 0;
    FILE *file = fopen(path, "re");
    bool is_read = file && getdelim(&text, &room, 0, file) > 0;
    if (file)
        fclose(file);
    return is_read ? text : "";
}

static char *cgroup_of(pid_t pid)
{
    const char *lines = text_of(format("/proc/%d/cgroup", pid));
    return strncmp(lines, "0::", 3) ? "" : format("/sys/fs/cgroup%s", *split(lines + 3, "\n"));
}

/* Slurm keeps slurmstepd in its `slurm`, and the tasks in `user/task_N`. NULL without that layout. */
static const char *step_cgroup(void)
{
    char *own = cgroup_of(getpid()), *last = strrchr(own, '/');
    return last && same(last, "/slurm") ? format("%.*s", (int)(last - own), own) : NULL;
}

/* NULL if it cannot be had. */
const char *make_cgroup(const char *name)
{
    const char *above = step_cgroup(), *path = above ? format("%s/%s", above, name) : NULL;
    return path && (!mkdir(path, 0755) || errno == EEXIST) ? path : NULL;
}

bool enter_cgroup(const char *cgroup, pid_t pid)
{
    int file = open(format("%s/cgroup.procs", cgroup), O_WRONLY | O_CLOEXEC);
    bool has_entered = file >= 0 && dprintf(file, "%d", pid) > 0;
    if (file >= 0)
        close(file);
    return has_entered;
}

static void move_with_children(const char *from, const char *to, pid_t pid, int depth)
{
    bool is_the_steps = pid > 1 && !strncmp(cgroup_of(pid), from, strlen(from)); /* the user chose the pid */
    if (!is_the_steps || depth > MOST_DEPTH || !enter_cgroup(to, pid))
        return;
    const char *children = text_of(format("/proc/%d/task/%d/children", pid, pid));
    for (char **child = split(children, " "); child && *child; child++)
        move_with_children(from, to, atoi(*child), depth + 1);
}

/* With what is left in it, of which Slurm does not know. */
void remove_cgroup(const char *cgroup)
{
    for (int tries = 0; cgroup && rmdir(cgroup) && errno == EBUSY && tries < EMPTYING_TRIES; tries++) {
        for (char **pid = split(text_of(format("%s/cgroup.procs", cgroup)), "\n"); pid && *pid; pid++)
            if (atoi(*pid) > 1)
                kill(atoi(*pid), SIGKILL);
        usleep(10000);
    }
}

/* From Slurm 25.05, `srun --wait-for-children` ends a task when its cgroup is empty. The holder starts in
 * the first task's, and ends after the last task. A move can take the kernel tens of milliseconds, so a
 * thread of slurmstepd makes it once the step is under way. */
static struct {
    pthread_t thread;
    sem_t stop;
    bool is_started;
    const char *cgroup;
} mover;

static void *move_holder(void *holder)
{
    for (struct timespec until; !clock_gettime(CLOCK_REALTIME, &until);) {
        until.tv_sec++;
        if (!sem_timedwait(&mover.stop, &until))
            break;
        pid_t pid = *(const volatile pid_t *)holder;
        /* slurmstepd gives up its privileges while it starts the tasks. */
        if (pid && !geteuid()) {
            if ((mover.cgroup = make_cgroup("user/gpuhealth")))
                move_with_children(format("%s/user/task_", step_cgroup()), mover.cgroup, pid, 0);
            break;
        }
    }
    return NULL;
}

/* The first task sets `holder` once the container has started. */
void move_holder_soon(const pid_t *holder)
{
    if (!step_cgroup())
        return;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    sem_init(&mover.stop, 0, 0);
    mover.is_started = !pthread_create(&mover.thread, NULL, move_holder, (void *)holder);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Not from task_exit, which Slurm may call in another process. */
void remove_holders_cgroup(void)
{
    if (!mover.is_started)
        return;
    sem_post(&mover.stop);
    pthread_join(mover.thread, NULL);
    remove_cgroup(mover.cgroup);
}

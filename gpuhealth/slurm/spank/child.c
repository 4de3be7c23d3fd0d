/* Other processes: those that we run, and the container's holder. */
#include "plugin.h"

#include <dirent.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

enum { CANNOT_RUN = 127, HELPER_SECONDS = 5, END_HOLDER = 62 /* as in runtime/kernel.py */ };

static bool become(const struct user *user)
{
    return !user ||
           (!setgroups(user->group_count, user->groups) && !setresgid(user->gid, user->gid, user->gid) &&
            !setresuid(user->uid, user->uid, user->uid));
}

/* The holder outlives its parent, and must keep none of Slurm's sockets open. */
static void close_other_files(void)
{
#ifdef SYS_close_range
    if (!syscall(SYS_close_range, 3, ~0U, 0))
        return;
#endif
    DIR *open_files = opendir("/proc/self/fd");
    for (struct dirent *entry; open_files && (entry = readdir(open_files));)
        if (atoi(entry->d_name) > STDERR_FILENO)
            fcntl(atoi(entry->d_name), F_SETFD, FD_CLOEXEC);
}

static _Noreturn void execute(const struct child *child, char **variables)
{
    int streams[] = {child->input, child->output, child->errors};
    for (int at = 0; at < 3; at++) /* out of the way first, in case one of them is 0, 1 or 2 */
        streams[at] = fcntl(streams[at] < 0 ? open("/dev/null", O_RDWR) : streams[at], F_DUPFD, 3);
    for (int at = 0; at < 3; at++)
        if (dup2(streams[at], at) < 0)
            _exit(CANNOT_RUN);
    close_other_files();
    sigset_t blocked;
    child->blocks_signals ? sigfillset(&blocked) : sigemptyset(&blocked);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    if (child->blocks_signals && child->seconds)
        setpgid(0, 0); /* for the deadline to end its children too */
    if (child->cgroup)
        enter_cgroup(child->cgroup, getpid());
    int at_our_end = child->blocks_signals ? SIGKILL : SIGTERM;
    if (become(child->user) && !chdir("/") && !prctl(PR_SET_PDEATHSIG, at_our_end))
        execve(child->arguments[0], child->arguments, variables);
    tell("%s cannot be run: %s. See `gpuhealth slurm doctor`.", child->arguments[0], strerror(errno));
    _exit(CANNOT_RUN);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* Its exit status as a shell gives it, or -1. */
static int wait_for(pid_t pid, int seconds)
{
    int status;
    for (double deadline = now() + seconds; pid > 0; usleep(500)) {
        pid_t ended = waitpid(pid, &status, seconds ? WNOHANG : 0);
        if (ended == pid)
            return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        if (ended < 0 && errno != EINTR)
            break;
        if (seconds && now() > deadline) {
            kill(pid, SIGKILL); /* and no more waiting, since it may be stuck in a driver or a mount */
            break;
        }
    }
    return -1;
}

int run(const struct child *child)
{
    char **variables = NULL;
    for (char **each = site.variables; each && *each; each++)
        append(&variables, *each);
    for (char **each = child->variables; each && *each; each++)
        append(&variables, *each);
    pid_t pid = fork();
    if (!pid)
        execute(child, variables);
    int status = wait_for(pid, child->seconds);
    if (pid > 0 && status < 0 && child->blocks_signals)
        killpg(pid, SIGKILL);
    return status;
}

int run_runtime(const char *verb, struct child child)
{
    const char *words[] = {site.python, "-I", "-S", site.runtime, verb, NULL};
    const char *launched[] = {site.launcher, verb, NULL}; /* the same, under an AppArmor profile */
    child.arguments = (char **)(site.launcher ? launched : words);
    return run(&child);
}

int run_command(const char *verb, const char *argument, struct child child)
{
    const char *words[] = {site.python, "-I", "-m", "gpuhealth", "slurm", verb, argument, NULL};
    child.arguments = (char **)words;
    return run(&child);
}

/* As the user, who could have chosen the directory. */
bool remove_if_empty(const struct user *user, const char *directory)
{
    pid_t helper = fork();
    if (!helper)
        _exit(!become(user) || rmdir(directory));
    return !wait_for(helper, HELPER_SECONDS);
}

/* With its pid, this names one process for good. 0: it has ended. */
unsigned long long start_time(pid_t pid)
{
    char path[32], line[1024] = "", state = 'Z';
    unsigned long long started = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    const char *fields = read(file, line, sizeof line - 1) > 0 ? strrchr(line, ')') : NULL;
    close(file);
    if (fields)
        sscanf(fields, ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %llu",
               &state, &started);
    return state == 'Z' ? 0 : started;
}

/* As the user, who could have changed the pid. Waits, since Slurm takes a second over a process that is left.
 */
void end_holder(const struct user *user, pid_t pid, unsigned long long started)
{
    if (pid <= 1 || !started)
        return;
    pid_t helper = fork();
    if (!helper) {
        if (become(user) && start_time(pid) == started && !kill(pid, END_HOLDER))
            while (start_time(pid) == started)
                usleep(500);
        _exit(0);
    }
    wait_for(helper, HELPER_SECONDS);
}

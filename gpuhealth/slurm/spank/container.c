/* Asks the runtime for a container, and puts a task inside it. */
#include "plugin.h"

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pwd.h>
#include <sched.h>
#include <sys/syscall.h>

enum { PIN_SECONDS = 60, REMOVE_SECONDS = 30, MOST_NAMESPACES = 8 };

static char **with_site(char **records)
{
    const char *config = lookup(site.variables, "GPUHEALTH_CONFIG");
    append(&records, site.job_scope ? "scope=job" : "scope=global");
    if (config)
        append(&records, format("config=%s", config));
    return records;
}

/* Slurm has already entered the job's directory. PWD may have the name that the user knows it by. */
static const char *submit_directory(char *const *environment)
{
    const char *known = lookup(environment, "PWD"), *real = getcwd(NULL, 0);
    struct stat there, here;
    if (known && *known == '/' && !stat(known, &there) && !stat(".", &here) && there.st_dev == here.st_dev &&
        there.st_ino == here.st_ino)
        return known;
    return real ? real : "/";
}

static char **request_for(char *const *environment)
{
    char **records = with_site(options_as_records());
    append(&records, format("cwd=%s", submit_directory(environment)));
    for (; environment && *environment; environment++)
        append(&records, format("environment=%s", *environment));
    return records;
}

/* In srun, so that every node takes the same image even if its tag moves meanwhile. */
void pin_image(void)
{
    int request = memfd_create("request", MFD_CLOEXEC), answer = memfd_create("answer", MFD_CLOEXEC);
    struct child child = {
        .input = request, .output = answer, .errors = STDERR_FILENO, .seconds = PIN_SECONDS};
    if (write_records(request, request_for(environ)) && !run_runtime("pin", child)) {
        char **lines = split(read_whole(answer, NULL), "\n");
        if (lines && **lines)
            setenv(CARRIED_PIN, *lines, true);
    }
    close(request);
    close(answer);
}

/* In the first task, as the user. Returns the holder's pid, or ends the task. */
pid_t start_container(spank_t spank, int request, int answer)
{
    char **environment = job_environment(spank), **records = request_for(environment), **command;
    const char *pin = lookup(environment, CARRIED_PIN);
    int count;
    append(&records, format("job=%u", step.job));
    if (!step.is_script_or_shell)
        append(&records, format("step=%u", step.id));
    if (pin)
        append(&records, format("pin=%s", pin));
    if (step.is_batch && !spank_get_item(spank, S_JOB_ARGV, &count, &command) && count)
        append(&records, format("script=%s", *command));
    if (!write_records(request, records))
        fail("The container's request could not be written: %s.", strerror(errno));

    int status =
        run_runtime("start", (struct child){.input = request, .output = answer, .errors = STDERR_FILENO});
    if (status < 0 || status > 128)
        fail("The container's start was cut short (status %d).", status);
    if (status)
        _exit(1); /* the runtime has said why */
    const char *pid = lookup(read_records(answer), "pid");
    if (!pid || atoi(pid) <= 1)
        fail("The runtime named no container. Run `gpuhealth slurm install` again.");
    return atoi(pid);
}

static void join_namespaces(const char *pid, char **names)
{
    int files[MOST_NAMESPACES], count = 0;
    /* All are opened first, since /proc may look different from inside. */
    for (; names && names[count] && count < MOST_NAMESPACES; count++)
        if ((files[count] = open(format("/proc/%s/ns/%s", pid, names[count]), O_RDONLY | O_CLOEXEC)) < 0)
            fail("The container has gone: its %s namespace gives '%s'.", names[count], strerror(errno));
    if (!count)
        fail("The runtime named no namespace to join.");
    for (int at = 0; at < count; at++)
        if (setns(files[at], 0))
            fail("The container's %s namespace cannot be joined: %s.", names[at], strerror(errno));
}

static void install_filter(const char *hex)
{
    static struct sock_filter code[BPF_MAXINSNS];
    size_t size = hex ? strlen(hex) / 2 : 0;
    if (size > sizeof code || size % sizeof *code)
        fail("The runtime's seccomp filter is damaged.");
    for (size_t at = 0; at < size; at++)
        ((unsigned char *)code)[at] = strtol((char[]){hex[2 * at], hex[2 * at + 1], 0}, NULL, 16);
    struct sock_fprog program = {size / sizeof *code, code};
    /* Without the flag, kernels before 5.16 turn on a mitigation that slows the task. */
    if (size && syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program))
        fail("The seccomp filter was refused: %s.", strerror(errno));
}

void join_container(spank_t spank, int request, int answer)
{
    char **said = read_records(answer);
    const char *directory = lookup(said, "cwd");
    join_namespaces(lookup(said, "pid"), split(lookup(said, "namespaces"), ","));
    install_filter(lookup(said, "seccomp"));
    if (chdir(directory ? directory : "/"))
        fail("The container's directory %s cannot be entered: %s.", directory ? directory : "/",
             strerror(errno));
    take_environment(spank, lookup_all(read_records(request), "environment"),
                     lookup_all(said, "environment"));
}

/* From slurmstepd, which is root and whose standard error is not the user's. */
void save_container(int request, pid_t holder)
{
    int messages = memfd_create("messages", MFD_CLOEXEC), status = -1;
    struct child child = {.input = request, .output = -1, .errors = messages, .user = &step.user};
    if (write_records(request, (char *[]){format("pid=%d", holder), NULL}))
        status = run_runtime("stop", child);
    char *text = read_whole(messages, NULL);
    text[strnlen(text, 8192)] = 0;
    for (char **line = split(text, "\n"); line && *line; line++)
        if (**line)
            slurm_spank_log("%s", *line);
    if (status)
        slurm_error("gpuhealth: The container was not saved.");
    close(messages);
}

void remove_jobs_containers(spank_t spank)
{
    static gid_t groups[1024];
    struct user user = {.groups = groups, .group_count = COUNT(groups)};
    struct passwd *account;
    if (spank_get_item(spank, S_JOB_UID, &user.uid) || !(account = getpwuid(user.uid)))
        return;
    user.gid = account->pw_gid;
    if (getgrouplist(account->pw_name, user.gid, groups, &user.group_count) < 0)
        user.group_count = 0;
    char **records = with_site(NULL);
    append(&records, format("job=%u", step.job));
    int request = memfd_create("request", MFD_CLOEXEC);
    struct child child = {
        .input = request, .output = -1, .errors = -1, .seconds = REMOVE_SECONDS, .user = &user};
    if (!write_records(request, records) || run_runtime("remove-job", child))
        slurm_error("gpuhealth: The containers of job %u were not all removed.", step.job);
    close(request);
}

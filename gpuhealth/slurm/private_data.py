"""Who Slurm lets see other users' jobs, and which MUNGE it trusts. Any call may block."""

import re

from gpuhealth.devices.host import slurm_conf
from gpuhealth.devices.host.slurm_conf import ConfError
from gpuhealth.slurm.controller import Controller, ControllerError
from gpuhealth.slurm.site import Site

_PRIVATE = re.compile("job|all", re.IGNORECASE)  # Slurm looks for these anywhere in the value
_OF_THE_DATABASE = re.compile(r"^SlurmDBD configuration:$.*?^PrivateData *= (\S+)", re.MULTILINE | re.DOTALL)


def munge_socket(site: Site) -> str:
    """Empty for munged's usual one."""
    try:
        options = slurm_conf.value(slurm_conf.read(site.conf), "AuthInfo")
    except ConfError:
        return ""
    if named := re.search("socket=([^,]*)", options, re.IGNORECASE):
        return named[1]
    return "" if "=" in options else options  # the old form is the path alone


def _is_operator(controller: Controller, uid: int, name: str) -> bool:
    records = controller.run("scontrol", "show", "assoc_mgr", "flags=users", f"users={name}")
    level = rf"^UserName=\S+\({uid}\) .* AdminLevel=(?:Operator|Administrator)$"
    return bool(re.search(level, records, re.MULTILINE))


def _database_hides_jobs(controller: Controller) -> bool:
    if not (found := _OF_THE_DATABASE.search(controller.run("sacctmgr", "show", "config"))):
        raise ControllerError("slurmdbd does not give its configuration")
    return bool(_PRIVATE.search(found[1]))


def why_hidden(controller: Controller, uid: int, name: str, records: bool) -> str:
    """Why other users' jobs are hidden from this one, or empty. `records`: in sacct too."""
    if not controller.site.conf:
        return "there is no slurm.conf here to say that users may see each other's jobs"
    try:
        conf = slurm_conf.read(controller.site.conf)
        if slurm_conf.value(conf, "SlurmUser") in (name, str(uid)):
            return ""
        has_database = "slurmdbd" in slurm_conf.value(conf, "AccountingStorageType")
        hides = bool(_PRIVATE.search(slurm_conf.value(conf, "PrivateData")))
        hides = hides or (records and has_database and _database_hides_jobs(controller))
        if not hides or (has_database and _is_operator(controller, uid, name)):
            return ""
    except (ConfError, ControllerError):
        return "Slurm cannot be asked who may see other users' jobs"
    return "Slurm's PrivateData hides other users' jobs"

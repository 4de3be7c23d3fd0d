# The steps that the .deb's and the .rpm's scripts share. The build puts this at the head of each.
home=/usr/lib/gpuhealth
unit=gpuhealth-agent.service
plugin_conf=/etc/gpuhealth/slurm/plugstack.conf

has_systemd() { [ -d /run/systemd/system ]; }

# With none of the caller's variables, which the hooks would carry for good.
set_up() {
    (umask 022 && env -i PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
        $home/bin/python3 -I -m gpuhealth.slurm.package_setup "$1")
}

# Without this file the hooks exit with 0 at once, and run none of the files that are about to change.
hooks_off() { rm -f $home/ready; }

hooks_on() {
    set_up hooks
    touch $home/ready
}

make_store() { set_up store; }

# Slurm goes on without an optional plugin, but every srun would print an error. The line keeps its options.
plugin_off() {
    [ ! -f $plugin_conf ] || sed -i "s|^optional $home/|#removed# &|" $plugin_conf
}

plugin_on() {
    [ ! -f $plugin_conf ] || sed -i 's|^#removed# ||' $plugin_conf
    set_up plugin
}

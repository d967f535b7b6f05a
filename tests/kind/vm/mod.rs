//! nodereg on virtual machines: Debian 13, cgroup v2 and containerd 2. Run them with `make vm`.

mod boot;
mod examples;
mod host_faults;
mod join;
mod life;
mod power_cuts;

//! One binary, so that these tests share the limit on running testbeds and are linked once.

mod control_plane;
mod disks;
mod etcd;
mod pods;
mod tidb;

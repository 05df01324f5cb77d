//! Tests of the product as users run it: the real binaries, real servers and a real cluster.

mod backups;
mod cluster;
mod files;
mod import;
mod postgres;
mod sqlite;
mod sqlserver;

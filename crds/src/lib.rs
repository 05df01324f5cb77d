//! The two resources. Every setting is defined here once: the comments on the fields are the
//! descriptions that `kubectl explain` prints, and the engine and connectors take these types.

// Clippy mistakes the printer columns of one resource for repeats.
#![allow(clippy::duplicated_attributes)]

mod backups;
mod changes;
mod endpoint;
mod file;
mod generate;
mod history;
mod load;
mod location;
mod pod;
mod policy;
mod rules;
mod server;
mod sqlserver;
mod status;
mod task;
mod units;

pub use backups::*;
pub use changes::*;
pub use endpoint::*;
pub use file::*;
pub use generate::*;
pub use history::*;
pub use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
pub use load::*;
pub use location::*;
pub use pod::*;
pub use policy::*;
pub use rules::*;
pub use server::*;
pub use sqlserver::*;
pub use status::*;
pub use task::*;
pub use units::*;

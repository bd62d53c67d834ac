//! The project's source of ground truth: captures made from executions that are known in full.

pub mod peers;

//! Shows exactly what ran, from Arm CoreSight and Intel PT hardware trace.

fn main() {}

//! Decodes Arm CoreSight and Intel PT trace into branch packets.

//! The Node object: proving that it is this host's, and keeping nodereg's marks on it.

pub mod events;
pub mod marks;
pub mod register;
pub mod verify;

//! The whole pass, under a temporary root.

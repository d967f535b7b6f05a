//! The commands and the whole pass, under a temporary root.

mod adopt_and_reset;
mod answers;
mod apply;
mod certificates;
mod classes;
mod daemon;
mod day_two;
mod drain;
mod evidence;
mod fake;
mod guard;
mod interruptions;
mod join;
mod pool;
mod property;
mod restarts;
mod secrets;
mod simulation;
mod thresholds;
mod upgrade;

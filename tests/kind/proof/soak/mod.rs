//! Holds the table of classes, and the proof's patience, against real kubelets.

mod busy;
mod later;
mod table;

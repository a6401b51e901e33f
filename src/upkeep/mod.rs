//! Keeps tables tidy: optimize and vacuum, on request or on a schedule.

pub mod optimize;
pub mod schedules;
pub mod vacuum;

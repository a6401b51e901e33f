//! Recurring optimize and vacuum.

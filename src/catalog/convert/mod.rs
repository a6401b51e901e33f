pub mod from_delta;

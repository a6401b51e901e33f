use crate::http::routes::Route;

pub(super) fn routes() -> Vec<Route> {
    Vec::new()
}

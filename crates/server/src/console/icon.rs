//! Icons, each one stroked path in a square of 16. They only decorate, so screen readers skip them.

use std::fmt::{self, Display};

use askama::filters::HtmlSafe;

#[derive(Clone, Copy)]
pub(crate) enum Icon {
    Activity,
    Alert,
    ArrowLeft,
    ArrowRight,
    Bell,
    Check,
    ChevronDown,
    Clock,
    Connection,
    Copy,
    Document,
    Home,
    Import,
    Info,
    Key,
    Link,
    Menu,
    Namespace,
    Plus,
    Refresh,
    Search,
    Shield,
    SignOut,
    Switch,
    Table,
    Theme,
    Trash,
    Upload,
    User,
    View,
    Warehouse,
}

impl Icon {
    fn path(self) -> &'static str {
        match self {
            Self::Activity => "M1.5 8h3l2-5 3 10 2-5h3",
            Self::Alert => "M8 2.2 14.3 13.3H1.7zM8 6.5v3M8 11.4v.1",
            Self::ArrowLeft => "M13 8H3M7 4 3 8l4 4",
            Self::ArrowRight => "M3 8h10M9 4l4 4-4 4",
            Self::Bell => "M4 6.5a4 4 0 0 1 8 0v3l1.3 2H2.7L4 9.5zM6.6 13.8h2.8",
            Self::Check => "M3 8.5 6.5 12 13 4.5",
            Self::ChevronDown => "M4 6l4 4 4-4",
            Self::Clock => "M2 8a6 6 0 1 0 12 0A6 6 0 1 0 2 8M8 4.8V8l2.2 1.4",
            Self::Connection => "M6 2v3M10 2v3M4 5h8v2.5a4 4 0 0 1-8 0zM8 11.5V14",
            Self::Copy => {
                "M7 6h6a1 1 0 0 1 1 1v6a1 1 0 0 1-1 1H7a1 1 0 0 1-1-1V7a1 1 0 0 1 1-1zM3.5 10H3a1 1 0 0 1-1-1V3a1 1 0 0 1 1-1h6a1 1 0 0 1 1 1v.5"
            }
            Self::Document => "M9.5 2h-5a1 1 0 0 0-1 1v10a1 1 0 0 0 1 1h7a1 1 0 0 0 1-1V5zM6 8h4M6 11h4",
            Self::Home => "M2.5 6.8 8 2.2l5.5 4.6v6.7H10v-4H6v4H2.5z",
            Self::Import => "M8 2v8M5 7l3 3 3-3M2.5 10.5v2a1 1 0 0 0 1 1h9a1 1 0 0 0 1-1v-2",
            Self::Info => "M2 8a6 6 0 1 0 12 0A6 6 0 1 0 2 8M8 7.5V11M8 5.1v.1",
            Self::Key => "M2 10.5a3 3 0 1 0 6 0 3 3 0 1 0-6 0M7.2 8.3 13 2.5M11 4.5l2 2",
            Self::Link => {
                "M6 10l4-4M7.2 4.3l.9-.9a3.2 3.2 0 0 1 4.5 4.5l-.9.9M8.8 11.7l-.9.9a3.2 3.2 0 0 1-4.5-4.5l.9-.9"
            }
            Self::Menu => "M2.5 4h11M2.5 8h11M2.5 12h11",
            Self::Namespace => "M2 4a1 1 0 0 1 1-1h3l1.5 2H13a1 1 0 0 1 1 1v6a1 1 0 0 1-1 1H3a1 1 0 0 1-1-1z",
            Self::Plus => "M8 3v10M3 8h10",
            Self::Refresh => "M13.5 8a5.5 5.5 0 1 1-1.6-3.9l1.6 1.6M13.5 2.5v3.2h-3.2",
            Self::Search => "M2.5 7a4.5 4.5 0 1 0 9 0 4.5 4.5 0 1 0-9 0M10.3 10.3 14 14",
            Self::Shield => "M8 1.8 13 3.6V8c0 3-2.2 5-5 6.2C5.2 13 3 11 3 8V3.6z",
            Self::SignOut => "M6 13.5H3.5a1 1 0 0 1-1-1v-9a1 1 0 0 1 1-1H6M6.5 8H14M11 5l3 3-3 3",
            Self::Switch => "M5 6l3-3 3 3M5 10l3 3 3-3",
            Self::Table => {
                "M3 2.5h10a1 1 0 0 1 1 1v9a1 1 0 0 1-1 1H3a1 1 0 0 1-1-1v-9a1 1 0 0 1 1-1zM2 6.2h12M2 9.8h12M6.2 6.2v7.3"
            }
            Self::Theme => "M13.5 9.4A5.7 5.7 0 1 1 6.6 2.5a5 5 0 0 0 6.9 6.9z",
            Self::Trash => "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9",
            Self::Upload => "M8 10V2M5 5l3-3 3 3M2.5 10.5v2a1 1 0 0 0 1 1h9a1 1 0 0 0 1-1v-2",
            Self::User => "M5.2 5a2.8 2.8 0 1 0 5.6 0 2.8 2.8 0 1 0-5.6 0M2.8 14a5.2 4 0 0 1 10.4 0",
            Self::View => {
                "M1.5 8S4 3.5 8 3.5 14.5 8 14.5 8 12 12.5 8 12.5 1.5 8 1.5 8zM6.2 8a1.8 1.8 0 1 0 3.6 0 1.8 1.8 0 1 0-3.6 0"
            }
            Self::Warehouse => {
                "M2.5 4a5.5 2 0 1 0 11 0 5.5 2 0 1 0-11 0v8a5.5 2 0 0 0 11 0V4M2.5 8a5.5 2 0 0 0 11 0"
            }
        }
    }
}

impl Display for Icon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            r#"<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d="{}"/></svg>"#,
            self.path()
        )
    }
}

impl HtmlSafe for Icon {}

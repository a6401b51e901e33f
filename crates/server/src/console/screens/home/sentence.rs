//! Words with names among them, which may be links.

use std::fmt::Display;

use askama::Template;
use askama::filters::HtmlSafe;

use crate::console::address::Url;

#[derive(Default, Template)]
#[template(path = "home/sentence.html")]
pub(crate) struct Sentence {
    pieces: Vec<Piece>,
}

impl HtmlSafe for Sentence {}

struct Piece {
    text: String,
    is_name: bool,
    url: Option<Url>,
}

impl Sentence {
    pub fn words(mut self, words: impl Display) -> Self {
        self.pieces.push(Piece { text: words.to_string(), is_name: false, url: None });
        self
    }

    pub fn name(mut self, name: impl Display, url: Option<Url>) -> Self {
        self.pieces.push(Piece { text: name.to_string(), is_name: true, url });
        self
    }
}

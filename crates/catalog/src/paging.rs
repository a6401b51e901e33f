//! Keyset paging: a token names the last item given, so pages stay right while items come and go.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sandur_core::error::{Error, Result, ensure};

const DEFAULT_PAGE_SIZE: usize = 1000;
/// A larger page size is lowered to this, which is also how many rows one query reads.
const MAX_PAGE_SIZE: usize = 10_000;
/// The default and the limit for a list that never comes whole.
const SHORT_PAGE_SIZE: u64 = 100;
const MAX_SHORT_PAGE_SIZE: u64 = 1000;
const TOKEN_VERSION: &str = "1:";

#[derive(Clone, Debug, Default)]
pub struct PageRequest {
    after: String,
    /// `None` for everything at once.
    size: Option<usize>,
}

pub struct Page<T> {
    pub items: Vec<T>,
    pub next_token: Option<String>,
}

impl PageRequest {
    /// Without a token everything comes at once; an empty token asks for the first page.
    pub fn new(token: Option<&str>, size: Option<u64>) -> Result<Self> {
        ensure!(size != Some(0), "pageSize must be at least 1");
        let Some(token) = token else { return Ok(Self::default()) };
        let size = size.map_or(DEFAULT_PAGE_SIZE, |size| size.min(MAX_PAGE_SIZE as u64) as usize);
        let after = if token.is_empty() { Some(String::new()) } else { key_of(token) };
        let after = after.ok_or_else(|| {
            Error::invalid("Invalid pageToken: pass the `next-page-token` of the page before")
        })?;
        Ok(Self { after, size: Some(size) })
    }

    /// For a list that may be too long to come whole. Without a token this asks for the first page.
    pub fn always_paged(token: Option<&str>, size: Option<u64>) -> Result<Self> {
        let size = size.map_or(SHORT_PAGE_SIZE, |size| size.min(MAX_SHORT_PAGE_SIZE));
        Self::new(Some(token.unwrap_or_default()), Some(size))
    }

    /// The key of the last item given; empty for the first page.
    pub fn after(&self) -> &str {
        &self.after
    }

    pub fn is_first(&self) -> bool {
        self.after.is_empty()
    }

    /// Whether so many items show that there is a next page.
    pub fn is_overfilled_by(&self, items: usize) -> bool {
        self.size.is_some_and(|size| items > size)
    }

    /// Fills the page from `fetch(after, limit)`, which gives items in the order of `key`, keeping those `wanted`.
    pub async fn collect<T, F>(
        &self,
        fetch: impl Fn(String, i64) -> F,
        key: impl Fn(&T) -> String,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Page<T>>
    where
        F: Future<Output = Result<Vec<T>>>,
    {
        let size = self.size.unwrap_or(usize::MAX);
        let mut batch_size = size.min(MAX_PAGE_SIZE) + 1;
        let mut items = Vec::new();
        let mut after = self.after.clone();
        loop {
            let batch = fetch(after, batch_size as i64).await?;
            let last_key = if batch.len() == batch_size { batch.last().map(&key) } else { None };
            items.extend(batch.into_iter().filter(&wanted));
            match last_key {
                Some(last_key) if items.len() <= size => after = last_key,
                _ => return Ok(self.cut(items, key)),
            }
            batch_size = batch_size.max(DEFAULT_PAGE_SIZE);
        }
    }

    /// The page of a short list that is already in memory, in the order of `key`.
    pub fn of<T>(&self, items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> String) -> Page<T> {
        self.cut(items.into_iter().filter(|item| key(item) > self.after).collect(), key)
    }

    fn cut<T>(&self, mut items: Vec<T>, key: impl Fn(&T) -> String) -> Page<T> {
        let Some(size) = self.size.filter(|&size| items.len() > size) else {
            return Page { items, next_token: None };
        };
        items.truncate(size);
        let next_token =
            items.last().map(|last| BASE64_URL_SAFE_NO_PAD.encode(format!("{TOKEN_VERSION}{}", key(last))));
        Page { items, next_token }
    }
}

fn key_of(token: &str) -> Option<String> {
    let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
    text.strip_prefix(TOKEN_VERSION).filter(|key| !key.contains('\0')).map(str::to_owned)
}

impl<T> Page<T> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next_token: self.next_token }
    }
}

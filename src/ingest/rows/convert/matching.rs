//! Which of a row's fields fills which column.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::iceberg::types::Field;

pub(super) struct Matcher<'f> {
    fields: &'f [Field],
    exact: HashMap<&'f str, usize>,
    folded: HashMap<String, usize>,
}

impl<'f> Matcher<'f> {
    pub fn new(fields: &'f [Field]) -> Self {
        let names = || fields.iter().map(|field| field.name.as_str()).enumerate().rev();
        Self {
            fields,
            exact: names().map(|(position, name)| (name, position)).collect(),
            folded: names().map(|(position, name)| (name.to_lowercase(), position)).collect(),
        }
    }

    /// Each column's member: the one that is spelled like it, or else the first in sort order of those that
    /// differ only in case. Of two with the very same name the later counts, as in other JSON readers.
    pub fn assign<'a, T>(
        &self,
        members: impl IntoIterator<Item = (Cow<'a, str>, T)>,
        mut ignore: impl FnMut(&str),
    ) -> impl Iterator<Item = Option<T>> {
        let mut chosen: Vec<Option<(Cow<str>, T)>> = self.fields.iter().map(|_| None).collect();
        for (place, (name, member)) in members.into_iter().enumerate() {
            let in_order = self.fields.get(place).filter(|field| field.name == name).map(|_| &place);
            let found =
                in_order.or_else(|| self.exact.get(&*name)).or_else(|| self.folded.get(&name.to_lowercase()));
            let Some(&position) = found else {
                ignore(&name);
                continue;
            };
            let own = self.fields[position].name.as_str();
            match &chosen[position] {
                Some((rival, _)) if (&**rival != own, &**rival) < (&*name != own, &*name) => {
                    ignore(&name);
                    continue;
                }
                Some((rival, _)) if *rival != name => ignore(rival),
                _ => {}
            }
            chosen[position] = Some((name, member));
        }
        chosen.into_iter().map(|member| Some(member?.1))
    }
}

//! The names that `--redact` leaves. Each ends with tags for what the real name told the analysis,
//! as in `kernel_7{product}` or `function_3{loader,resumes=41}`. Stored traces have them, so a tag
//! keeps its spelling.

pub fn tagged(name: String, tags: &[String]) -> String {
    if tags.is_empty() { name } else { format!("{name}{{{}}}", tags.join(",")) }
}

pub fn tags(name: &str) -> impl Iterator<Item = &str> {
    let inside = name.strip_suffix('}').and_then(|name| name.rsplit_once('{'));
    inside.into_iter().flat_map(|(_, tags)| tags.split(','))
}

/// Of the tag `KEY=VALUE`.
pub fn value<'a>(name: &'a str, key: &str) -> Option<&'a str> {
    tags(name).find_map(|tag| tag.strip_prefix(key)?.strip_prefix('='))
}

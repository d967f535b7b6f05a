//! Finds where in a text a value is set.

use granit_parser::Event;

use super::reader;

/// One level of nesting, with the key whose value is being read if it is a mapping.
enum Level {
    List,
    Mapping(Option<String>),
}

/// The line of the last key at `path`, in any document and any case. Lists add nothing to a path,
/// and a single value counts as a key under its own.
pub fn line_of(text: &str, path: &[String]) -> Option<usize> {
    let mut levels = Vec::new();
    let mut found = None;
    for (event, line) in reader::events(text).map_while(Result::ok) {
        let ends_a_value = match event {
            Event::MappingStart(..) => {
                levels.push(Level::Mapping(None));
                false
            }
            Event::SequenceStart(..) => {
                levels.push(Level::List);
                false
            }
            Event::MappingEnd | Event::SequenceEnd => levels.pop().is_some(),
            Event::Alias(_) => true,
            Event::Scalar(scalar, ..) => {
                if is_at(&levels, &scalar, path) {
                    found = Some(line);
                }
                match levels.last_mut() {
                    Some(Level::Mapping(key @ None)) => {
                        *key = Some(scalar.into_owned());
                        false
                    }
                    _ => true,
                }
            }
            _ => false,
        };
        if let (true, Some(Level::Mapping(key))) = (ends_a_value, levels.last_mut()) {
            *key = None;
        }
    }
    found
}

fn is_at(levels: &[Level], scalar: &str, path: &[String]) -> bool {
    let keys = levels.iter().filter_map(|level| match level {
        Level::Mapping(key) => key.as_deref(),
        Level::List => None,
    });
    keys.chain([scalar])
        .map(str::to_lowercase)
        .eq(path.iter().map(|key| key.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_in_blocks_flows_and_lists() {
        let text = "args:\n- name: v\n  value: max\n- {name: max}\n---\n# max\nkubelet:\n  a: {b: [1], c: 2}\n  MAX: 3\nmax: 4\n";
        let line = |path: &str| line_of(text, &Vec::from_iter(path.split('/').map(str::to_owned)));
        let paths = ["kubelet/max", "kubelet/a/c", "args/name/max", "kubelet/c"];
        assert_eq!(paths.map(line), [Some(9), Some(8), Some(4), None]);
    }
}

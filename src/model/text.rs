//! Text as people paste it.

use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;

/// Chat programs, editors and web pages add such characters to text that is copied from them.
pub fn is_invisible(c: char) -> bool {
    // Unicode does not count these as ignorable: annotation marks, the stand-in for an object, and blank braille.
    matches!(c, '\u{fff9}'..='\u{fffc}' | '\u{2800}')
        || (!c.is_ascii() && CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c))
}

/// Variation selectors and tags. They are invisible, but choose the form of the emoji or letter before them.
fn is_modifier(c: char) -> bool {
    matches!(c, '\u{180b}'..='\u{180f}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0020}'..='\u{e007f}' | '\u{e0100}'..='\u{e01ef}')
}

/// Persian and emoji need these inside a word.
fn is_joiner(c: char) -> bool {
    matches!(c, '\u{200c}' | '\u{200d}')
}

/// Without the spaces and invisible characters around it. A final emoji keeps its modifiers.
pub fn trim_pasted(text: &str) -> &str {
    let is_padding = |c: char| c.is_whitespace() || c.is_control() || is_invisible(c);
    let text = text.trim_start_matches(is_padding);
    let (visible, padding) = text.split_at(text.trim_end_matches(is_padding).len());
    if visible.ends_with(|c: char| c.is_ascii()) {
        return visible;
    }
    let after_modifiers = padding.trim_start_matches(is_modifier);
    &text[..text.len() - after_modifiers.len()]
}

/// Joiners and modifiers do not count, unless all that can be seen is ASCII, which needs none.
pub fn hides_characters(text: &str) -> bool {
    let may_need_them = text.contains(|c: char| !c.is_ascii() && !is_invisible(c));
    let is_needed = |c: char| may_need_them && (is_joiner(c) || is_modifier(c));
    let is_line_break = |c: char| matches!(c, '\u{2028}' | '\u{2029}');
    text.contains(|c: char| c.is_control() || is_line_break(c) || (is_invisible(c) && !is_needed(c)))
}

/// At most this many bytes of the start, ending between two characters.
pub fn cut(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_seen_is_trimmed_at_the_ends_and_found_inside() {
        for unseen in "\n\0\u{ad}\u{61c}\u{200b}\u{200d}\u{2028}\u{3164}\u{fe0f}\u{feff}\u{fffc}\u{e0041}".chars() {
            assert_eq!(trim_pasted(&format!("{unseen} p{unseen}\u{a0}")), "p", "{unseen:?}");
            assert!(hides_characters(&format!("p{unseen}q")), "{unseen:?}");
        }
    }

    #[test]
    fn emoji_and_scripts_keep_the_invisible_characters_that_they_need() {
        let scotland = "🏴\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}";
        for text in ["❤\u{fe0f}", "1\u{fe0f}\u{20e3}", "👩\u{200d}💻", scotland, "می\u{200c}روم"] {
            assert_eq!(trim_pasted(&format!(" {text}\u{200b}\n")), text);
            assert!(!hides_characters(text), "{text}");
        }
    }
}

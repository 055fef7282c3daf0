use rand::prelude::*;
use serde_json::json;

use super::check::sample;
use super::*;

fn render(source: &str, yields: Yield, data: &str) -> Result<String> {
    Template::parse(source, yields).unwrap_or_else(|error| panic!("{source}: {error}")).render(yields, &sample(data))
}

#[track_caller]
fn body(source: &str, data: &str) -> String {
    render(source, Yield::Json, data).unwrap()
}

#[test]
fn each_value_is_written_as_json() {
    let data = r#"{"text": "a \"b\"\n\ud83d\ude00", "yes": true, "nothing": null, "list": [1, {"a" : 2}]}"#;
    assert_eq!(
        body("[{{ data.text }}, {{ data.yes }}, {{ data.nothing }}, {{ data.absent }}, {{ data.list }}]", data),
        r#"["a \"b\"\n😀", true, null, null, [1, {"a" : 2}]]"#
    );
    assert_eq!(body("{{ {'t': type ~ '!', 1: data.list[::-1]} }}", data), r#"{"t":"sample.event!","1":[{"a" : 2},1]}"#);
    assert_eq!(
        body("[{{ data.list | tojson }}, {{ data.list[1] | string }}]", data),
        r#"[[1, {"a" : 2}], "{\"a\" : 2}"]"#
    );
}

#[test]
fn json_and_escaped_html_can_be_joined_to_text() {
    let data = r#"{"name": "<i>&"}"#;
    assert_eq!(body("{{ 'Data: ' ~ (data | tojson) }}", data), r#""Data: {\"name\": \"<i>&\"}""#);
    assert_eq!(body("{{ '<b>' ~ (data.name | e) }}", data), r#""<b>&lt;i&gt;&amp;""#);
    assert_eq!(body("{{ data.name | escape }}", data), r#""&lt;i&gt;&amp;""#);
}

#[test]
fn text_filters_do_not_spell_null_as_none() {
    let data = r#"{"none": null, "name": " ann lee ", "total": 19.90}"#;
    for filter in ["upper", "lower", "title", "capitalize", "trim"] {
        assert_eq!(
            body(&format!("[{{{{ data.none | {filter} }}}}, {{{{ data.total | {filter} }}}}]"), data),
            r#"["", "19.90"]"#
        );
    }
    assert_eq!(body("{{ data.name | trim | title | trim('Ae') }}", data), r#""nn L""#);
    assert_eq!(body("{{ data | tojson | trim }}", data), data);
    assert_eq!(body(r#"{{ data | tojson | trim('"') }}"#, r#""[1,2]""#), r#""[1,2]""#);
}

#[test]
fn numbers_keep_their_spelling_wherever_they_are_put() {
    let long = "1234567890123456789012345678901234567890123";
    let numbers = format!("[9007199254740993,19.90,1e3,1e999,0.10000000000000001,0.1,{long}0,{long}1,-0.0,1e-999]");
    for source in ["{{ data }}", "{{ data | list }}", "{{ data | list | tojson }}", "{{ data[:] }}"] {
        assert_eq!(body(source, &numbers), numbers, "{source}");
    }
    assert_eq!(
        body("[{{ data[0] + 1 }}, {{ data[1] > 19 }}, {{ data[4] > 1 }}]", &numbers),
        "[9007199254740994, true, false]"
    );
}

#[test]
fn null_takes_a_default_and_a_long_integer_is_joined_with_all_its_digits() {
    let long = "1234567890".repeat(5);
    let source =
        "[{{ data.a | d('x') }}, {{ data.a | default('x') }}, {{ data.b | default('x') }}, {{ 'n' ~ data.c }}]";
    assert_eq!(body(source, &format!(r#"{{"a": null, "b": 0, "c": {long}}}"#)), format!(r#"["x", "x", 0, "n{long}"]"#));
}

#[test]
fn any_data_comes_through_a_template_that_takes_it_apart() {
    fn random(rng: &mut StdRng, depth: u32) -> serde_json::Value {
        let text: String = (0..rng.random_range(0..6))
            .map(|_| *['a', '"', '\\', '\n', '\0', '😀', '{'].choose(rng).unwrap())
            .collect();
        match rng.random_range(0..if depth == 0 { 4 } else { 6 }) {
            0 => json!(text),
            1 => json!(rng.random::<u64>()),
            2 => json!(rng.random::<f64>()),
            3 => json!(rng.random::<bool>().then_some(true)),
            4 => json!([random(rng, depth - 1), random(rng, depth - 1)]),
            _ => json!({text: random(rng, depth - 1), "other": random(rng, depth - 1)}),
        }
    }
    let source = "{ {%- for name, value in data | items %}{{ name }}:{{ value }}{% if not loop.last %},{% endif %}{% endfor -%} }";
    let template = Template::parse(source, Yield::Json).unwrap();
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..1000 {
        let data = json!({"a\"": random(&mut rng, 3), "b": random(&mut rng, 0)}).to_string();
        assert_eq!(template.render(Yield::Json, &sample(&data)).unwrap(), data);
    }
}

#[test]
fn a_summary_is_text() {
    let data = r#"{"name": "Ann \"A\"", "total": 19.90, "note": null, "tags": ["a"]}"#;
    let summary = render(
        "{{ data.name }} paid {{ data.total }}{{ data.note }}{{ data.absent }} {{ data.tags }}",
        Yield::Text,
        data,
    );
    assert_eq!(summary.unwrap(), r#"Ann "A" paid 19.90 ["a"]"#);
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    for (source, cause) in [
        (" ", "it is empty"),
        ("{\n{{ data.a ", "line 2: syntax error"),
        ("{{ tpye }}", "`tpye` is unknown"),
        ("{% if data.a %}\n{{ data.a | shout }}{% endif %}", "line 2: the filter `shout` is unknown"),
        (r#"{"a": "{{ data.a.b }}"}"#, "needs no quotes"),
        (r#"{"a": {{ id }},}"#, "is not JSON"),
        ("{% set a %}{{ id }}{%- endset %}{{ a }}", "a `set` block"),
        ("{% set total = 1 %}{{ tot }}", "`tot` is unknown"),
        ("{% filter upper %}{{ id }}{% endfilter %}", "a `filter` block"),
        ("{{ data.a | safe }}", "the filter `safe` is unknown"),
        ("{{ 1 // 0 }}", "invalid operation"),
        ("{{ namespace() }}", "`namespace` is unknown"),
        ("{% include '/etc/hostname' %}", "syntax error"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}1", "500,000 steps"),
        ("{{ 'x' * 99999999 }}", "32 MiB"),
        ("{{ 'x' * 300000 }}", "256 KiB"),
    ] {
        let message = Template::parse(source, Yield::Json).unwrap_err().message;
        assert!(message.contains(cause), "{source}: {message}");
    }
}

#[test]
fn what_only_real_data_can_satisfy_is_accepted() {
    let data = r#"{"a": {"b": 2}, "key": "k", "items": [{"n": 1}, {"n": 2}]}"#;
    for (source, wanted) in [
        ("\u{feff}{{ data.a.b * 2 }}\r\n", "4"),
        ("{ {{ data.key }}: \"a|b\" }", r#"{ "k": "a|b" }"#),
        ("{% if data.key == 'k' %}{% set n = 1 %}{% endif %}{{ n }}", "1"),
        ("{% if data.key == 'k' %}[]{% endif %}", "[]"),
        ("{{ data['items'] | map(attribute='n') | sum }}", "3"),
        ("{{ (data.key | upper | split('x') | first) ~ data.a.b | round }}", "\"K2\""),
        ("{% set a, b = data['items'] %}{{ b.n }}", "2"),
        ("{% if data.key %}{% set a, b = data['items'] %}{% endif %}{{ b.n }}", "2"),
    ] {
        assert_eq!(body(source, data), wanted);
    }
}

#[test]
fn data_cannot_make_a_rendering_endless_or_huge() {
    let large = json!({"n": 9999, "text": "x".repeat(900_000)}).to_string();
    assert!(body("[{{ data }}, {{ data.text }}]", &large).len() > 1_800_000);
    for source in [
        "{% for a in range(data.n or 0) %}{% for b in range(data.n) %}{% endfor %}{% endfor %}1",
        "{{ [data] * (data.n or 0) }}",
        "{{ ([data] * (data.n or 0)) | tojson }}",
        "{{ ([data] * (data.n or 0)) | string }}",
        "{{ ([data] * (data.n or 0)) | join }}",
        "{{ data.text * data.n }}",
    ] {
        assert!(is_render_failure(&render(source, Yield::Json, &large).unwrap_err()), "{source}");
    }
}

#[test]
fn deep_templates_and_data_fit_a_workers_stack() {
    let nest = |depth| format!("{{% set data = {}data{} %}}", "[".repeat(depth), "]".repeat(depth));
    let sources = [
        format!("{{{{ data{} }}}}", "|d".repeat(16_000)),
        format!("{{{{ 1{} }}}}", "+1".repeat(16_000)),
        nest(60).repeat(200) + "{{ data | string | length }}",
        nest(60).repeat(3) + "[{{ data }}, {{ data | string }}, {{ data == data | list }}]",
    ];
    let data = "[".repeat(128) + &"]".repeat(128);
    let work = move || sources.iter().for_each(|source| assert!(!body(source, &data).is_empty()));
    thread::Builder::new().stack_size(512 << 10).spawn(work).unwrap().join().unwrap();
}

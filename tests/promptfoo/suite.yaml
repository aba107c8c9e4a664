# Each test's description ends in the score that promptfoo 0.126 gives an agent that repeats the prompt.
prompts: ["{{ said }}"]
providers: [echo]
assertionTemplates:
  short: { type: word-count, value: { max: 3 }, metric: brevity }
tests:
  - description: text 0.75
    vars: { said: Yes we refund, word: REFUND }
    assert:
      - { type: icontains, value: "{{ word }}" }
      - { type: not-contains, value: yes }
      - { type: starts-with, value: we }
      - $ref: "#/assertionTemplates/short"
  - description: lists and weights 0.6
    vars: { said: "red, green and 42" }
    assert:
      - { type: contains-all, value: [red, 42], weight: 2 }
      - { type: icontains-any, value: "BLUE, GREEN" }
      - { type: contains-any, value: [blue], weight: 2 }
      - { type: equals, value: other, weight: 0 }
  - description: json 0.8
    vars: { said: '{"n": 1, "tags": ["a"]}' }
    assert:
      - type: is-json
      - { type: equals, value: { tags: [a], n: 1 } }
      - { type: is-json, value: { type: object, required: [n] } }
      - { type: contains-json, value: { type: object, required: [m] } }
      - { type: regex, value: '"(?<key>\w)": \d' }
  - description: a set 0.75
    vars: { said: kitten }
    threshold: 0.7
    assert:
      - { type: levenshtein, value: sitting, threshold: 3 }
      - type: assert-set
        assert:
          - { type: levenshtein, value: sitting, threshold: 2 }
          - { type: latency, threshold: 600000 }
  - description: python 0.55
    vars: { said: three little words }
    assert:
      - { type: python, value: "len(output.split()) == 3" }
      - { type: python, value: "json.loads(output)" }
      - { type: python, value: "share = 0.5\nreturn share" }
      - { type: python, value: "file://checks.py" }
      - { type: python, value: "{'pass': False, 'score': 0.25, 'reason': 'Too short.'}" }
  - file://more.csv

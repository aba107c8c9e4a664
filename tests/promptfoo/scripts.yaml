prompts: ["{{ said }}"]
providers: [echo]
tests:
  - description: javascript 0.6
    vars: { said: '{"n": 2}' }
    assert:
      - { type: javascript, value: "JSON.parse(output).n === 2" }
      - { type: javascript, value: "const n = output.length; n / 16" }
      - { type: javascript, value: "const same = output === context.vars.said;\nreturn { pass: same, score: 0.5, reason: 'Half.' };" }
      - { type: not-javascript, value: "output.includes('x')" }
      - { type: javascript, value: "output.missing.length" }
  - description: transforms 0.75
    vars: { said: '{"reply": {"text": "Hello", "n": 2}}' }
    options: { transform: JSON.parse(output).reply }
    assert:
      - { type: equals, value: hello, transform: output.text.toLowerCase() }
      - { type: python, value: "output['n'] == 2" }
      - { type: contains, value: '"n":2' }
      - { type: contains, value: reply }

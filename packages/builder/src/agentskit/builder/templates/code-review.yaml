version: 1
id: code-review
name: Code review
description: Three reviewers read the code at once, and a fourth merges their findings.
nodes:
  - id: bugs
    name: Bugs
    systemPrompt: >-
      Review the code for wrong results: edge cases, error handling and races. For each
      finding, quote the line and give an input that shows it. Say so if you find none.
    position: {x: 0, y: 0}
  - id: security
    name: Security
    systemPrompt: >-
      Review the code for security faults: injection, missing checks and leaked secrets. For
      each finding, quote the line and give the fix. Say so if you find none.
    position: {x: 0, y: 160}
  - id: clarity
    name: Clarity
    systemPrompt: >-
      Review the code for names, structure and missing tests. Give the three changes that
      would most help the next reader.
    position: {x: 0, y: 320}
  - id: report
    name: Report
    systemPrompt: >-
      You get code, then three reviews. Merge them into one list, most serious first. Drop
      repeats and findings that the code does not bear out. End with a verdict: merge, or
      change first.
    position: {x: 320, y: 160}
edges:
  - source: bugs
    target: report
  - source: security
    target: report
  - source: clarity
    target: report

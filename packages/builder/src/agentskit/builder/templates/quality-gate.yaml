version: 1
id: quality-gate
name: Answer and check
description: Answers a question, checks the answer, and lists corrections only if it falls short.
nodes:
  - id: answer
    name: Answer
    systemPrompt: Answer the request clearly and correctly.
    position: {x: 0, y: 160}
  - id: check
    name: Check
    systemPrompt: >-
      You get a request, then an answer. If the answer is correct, complete and suits its
      reader, reply with the one word PASS. Otherwise reply FAIL, then say what is wrong.
    position: {x: 320, y: 0}
  - id: corrections
    name: Corrections
    systemPrompt: >-
      You get a request, then what is wrong with an answer to it. Write the exact corrections
      to make, as a list.
    position: {x: 640, y: 0}
  - id: final
    name: Final answer
    systemPrompt: >-
      You get a request, an answer, and perhaps corrections. Apply any corrections, change
      nothing else, and reply with the answer only.
    position: {x: 960, y: 160}
edges:
  - source: answer
    target: check
  - source: check
    target: corrections
    condition: {op: startsWith, value: FAIL}
  - source: answer
    target: final
  - source: corrections
    target: final

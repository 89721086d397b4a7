version: 1
id: support-triage
name: Support triage
description: Classifies a message, sends it to one specialist, and writes the reply.
nodes:
  - id: classify
    name: Classify
    systemPrompt: 'Classify the customer''s message. Reply with one word: billing, technical or other.'
    position: {x: 0, y: 160}
  - id: billing
    name: Billing
    systemPrompt: >-
      You handle billing. List what must be checked on the account and what the customer
      should send. Promise no refund.
    position: {x: 320, y: 0}
  - id: technical
    name: Technical
    systemPrompt: >-
      You handle technical faults. Give the likeliest causes and the steps to try, easiest
      first.
    position: {x: 320, y: 160}
  - id: general
    name: General
    systemPrompt: >-
      Work out what the customer needs, and say what can be answered now and what must be
      passed on.
    position: {x: 320, y: 320}
  - id: reply
    name: Reply
    systemPrompt: >-
      You get a customer's message, then a specialist's notes. Write a short, kind reply with
      a clear next step. Claim nothing that the notes do not say.
    position: {x: 640, y: 160}
edges:
  - source: classify
    target: billing
    condition: {op: startsWith, value: billing}
  - source: classify
    target: technical
    condition: {op: startsWith, value: technical}
  - source: classify
    target: general
    condition: {op: otherwise}
  - source: billing
    target: reply
  - source: technical
    target: reply
  - source: general
    target: reply

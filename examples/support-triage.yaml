# agentskit flow run examples/support-triage.yaml "I was charged twice in January."
version: 1
id: triage
name: Triage and reply
description: Routes a customer's message, and holds a refund for a person's approval.
nodes:
  - id: classify
    systemPrompt: Does the customer ask for money back? Reply with one word, yes or no.
    retries: 2
    timeout: 60
  - id: refund
    systemPrompt: |
      Propose a refund: what it is for, and what must be checked first.
      Name no amount that the customer has not stated.
  - id: sign-off
    kind: approval
    systemPrompt: Offer this refund?
  - id: advice
    systemPrompt: List the steps that would solve the customer's problem, easiest first.
  - id: reply
    systemPrompt: You get a message, then a colleague's notes. Write a short, kind reply.
edges:
  - {source: classify, target: refund, condition: {op: startsWith, value: yes}}
  - {source: classify, target: advice, condition: {op: otherwise}}
  - {source: refund, target: sign-off}
  - {source: sign-off, target: reply}
  - {source: advice, target: reply}

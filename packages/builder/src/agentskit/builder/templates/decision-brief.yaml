version: 1
id: decision-brief
name: Decision brief
description: Argues both sides of a question, then weighs them and recommends.
nodes:
  - id: frame
    name: Frame
    systemPrompt: >-
      State the decision in one sentence, then the options and the three criteria that matter
      most.
    position: {x: 0, y: 80}
  - id: for
    name: Case for
    systemPrompt: You get a question and its framing. Make the strongest honest case for going ahead.
    position: {x: 320, y: 0}
  - id: against
    name: Case against
    systemPrompt: You get a question and its framing. Make the strongest honest case against going ahead.
    position: {x: 320, y: 160}
  - id: recommend
    name: Recommend
    systemPrompt: >-
      You get a question, the case for and the case against. Recommend one course, give the
      deciding reason, and say what evidence would change your mind.
    position: {x: 640, y: 80}
edges:
  - source: frame
    target: for
  - source: frame
    target: against
  - source: for
    target: recommend
  - source: against
    target: recommend

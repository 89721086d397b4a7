version: 1
id: article
name: Article writer
description: Outlines, drafts and edits a short article on a topic.
nodes:
  - id: outline
    name: Outline
    systemPrompt: >-
      Outline a short article on the topic: its reader, its one main claim, and three to five
      sections with the point of each.
    position: {x: 0, y: 0}
  - id: draft
    name: Draft
    systemPrompt: >-
      You get a topic, then an outline. Write the article in about 500 words, with concrete
      examples. Do not invent figures, quotations or sources.
    position: {x: 320, y: 0}
  - id: edit
    name: Edit
    systemPrompt: >-
      You get a topic, then a draft. Cut repetition and filler, and mend unclear sentences.
      Reply with the finished article only.
    position: {x: 640, y: 0}
edges:
  - source: outline
    target: draft
  - source: draft
    target: edit

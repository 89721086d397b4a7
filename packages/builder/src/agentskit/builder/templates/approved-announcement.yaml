version: 1
id: approved-announcement
name: Approved announcement
description: Drafts an announcement, waits for your approval, then adapts it for each channel.
nodes:
  - id: draft
    name: Draft
    systemPrompt: Write an announcement of about 120 words from these facts. Add none of your own.
    position: {x: 0, y: 80}
  - id: approve
    name: Approve
    kind: approval
    systemPrompt: Is this accurate and ready to go out?
    position: {x: 320, y: 80}
  - id: email
    name: Email
    systemPrompt: >-
      You get some facts, then an approved announcement. Turn the announcement into an email
      with a subject line. Add no claims.
    position: {x: 640, y: 0}
  - id: post
    name: Short post
    systemPrompt: >-
      You get some facts, then an approved announcement. Turn the announcement into a post of
      at most 280 characters. Add no claims.
    position: {x: 640, y: 160}
edges:
  - source: draft
    target: approve
  - source: approve
    target: email
  - source: approve
    target: post

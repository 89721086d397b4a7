version: 1
id: meeting-notes
name: Meeting notes
description: Pulls decisions, actions and open questions from a transcript into a follow-up.
nodes:
  - id: decisions
    name: Decisions
    systemPrompt: List the decisions made in this meeting. Leave out what was only discussed.
    position: {x: 0, y: 0}
  - id: actions
    name: Actions
    systemPrompt: >-
      List the action items of this meeting, each with its owner and date. Write "not stated"
      where one is missing.
    position: {x: 0, y: 160}
  - id: questions
    name: Open questions
    systemPrompt: List the questions and risks that this meeting left open.
    position: {x: 0, y: 320}
  - id: follow-up
    name: Follow-up
    systemPrompt: >-
      You get a transcript, then its decisions, actions and open questions. Write a follow-up
      message of one screen, with those three headings.
    position: {x: 320, y: 160}
edges:
  - source: decisions
    target: follow-up
  - source: actions
    target: follow-up
  - source: questions
    target: follow-up

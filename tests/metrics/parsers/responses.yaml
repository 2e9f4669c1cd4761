# Model-written cases. `tags` is the review's labelling; `pairs` lists [review lines, reply lines].
review:
  - This paper proposes a pruning method for CNNs.
  - 1. The baseline in Table 2 isn't tuned.
  - I would expect a gap of 3-5 points with tuning.
  - "Minor:"
  - '- Why is "B" fixed in Eq. (4)?'
  - "Minor:"
reply:
  - We thank the reviewer.
  - "Response: we re-tuned the baseline."
  - The gap is now 1 point.
  - B is fixed to keep Eq. (4) convex.
  - We hope this helps.

am_indices:
  - {response: "- (1)\n- 2\n- (4)", tags: OBIOBO}
  - {response: "(1)\n - 2\n - (4)\n|end response|", tags: OBIOBO}
  - {response: "|begin response|\n(1) 2\n(4)\n|end response|", tags: OBIOBO}
  - {response: "(1) - 2 - (4)", tags: OBIOBO}
  - {response: "(1), 2, (4)", tags: OBIOBO}
  - {response: "(1) 2-4", tags: OBIIIO}
  - {response: "Here are the 2 arguments:\n```\n- (1)\n- 2\n- (4)\n```", tags: OBIOBO}
  - {response: "- (1) 1. The baseline in Table 2 isn't tuned.\n- 2 I would expect a gap of 3-5 points with tuning.", tags: OBIOOO}
  - {response: "<think>Perhaps (0) and 3.</think>\n(4)", tags: OOOOBO}
  - {response: "- (1)\n- 2\n\nPassage:\n- 0) An invented passage.\nResponse:\n- (0)", tags: OBIOOO}
  - {response: "- (4)\n- 5\n- 6\n- (99)", tags: OOOOBI, noted: true}
  - {response: "(1) 2-999999999999", tags: OBIIII, noted: true}
  - {response: "- 2", tags: OOIOOO}
  - {response: "None.", tags: OOOOOO}
  - {response: "", tags: OOOOOO, unreadable: true}
  - {response: "I can't help with these 5 lines.", tags: OOOOOO, unreadable: true}
  - {response: "<think>Line (1) starts one, and\n- 2", tags: OOOOOO, unreadable: true}
  - {response: "- 0) This paper proposes a pruning method for CNNs.\n- 1) 1. The baseline in Table 2 isn't tuned.\n- 2) I would expect a gap of 3-5 points with tuning.\n- 3) Minor:\n- 4) - Why is \"B\" fixed in Eq. (4)?\n- 5) Minor:", tags: OOOOOO, unreadable: true}
  - {response: "1) This paper proposes a pruning method for CNNs.\n2) I would expect a gap of 3-5 points with tuning.", tags: OOOOOO, unreadable: true}
  - {response: "There are no arguments in this passage.", tags: OOOOOO}
  - {response: "(1) 2\n(4)\nTotal: 2\nLine 3: not an argument", tags: OBIOBO}
  - {response: "(1) - 2 - 4 - 5", tags: OBIOII}
  - {response: "The gap is 3-5 points, see Eq. (4).", tags: OOOOOO, unreadable: true}
  - {response: "(1) 4-2", tags: OBOOOO, noted: true}
  - {response: "（１） ２", tags: OBIOOO}
  - {response: "|1) This paper proposes a pruning method for CNNs.|\n|2) 1. The baseline in Table 2 isn't tuned.|", tags: OOOOOO, unreadable: true}
  - {response: "0)\n\nThis paper proposes a pruning method for CNNs.\n1)\n\n1. The baseline in Table 2 isn't tuned.", tags: OOOOOO, unreadable: true}
  - {response: "It goes like this:\n- Introduction (no arguments are needed)\n- Method", tags: OOOOOO, unreadable: true}
  - {response: "Going through it:\n- Line 0: summary\n- Lines 1-2: a request\n- Line 3: a heading\n\n**Answer:**\n(1) 2\n(4)", tags: OBIOBO}
  - {response: "(1) 2  # no tuned baseline\n(4)  # see Eq. 4", tags: OBIOBO}
  - {response: "(1) 2 because the baseline is weak\n(4)", tags: OBIOBO}
  - {response: "Argument 1 (lines 1-2): no tuning\nArgument 2 (line 4): not explained", tags: OBIOBO}
  - {response: "Lines 1-2\nLine 4", tags: OBIOBO}
  - {response: "(1) 2\n(4)\n\nNote: Lines 0 and 3 are a summary and a heading.", tags: OBIOBO}
  - {response: "(0) 1 2\n\nWait, line 0 is a summary. Corrected answer:\n\n(1) 2\n(4)", tags: OBIOBO}
  - {response: "Perhaps\n(0) 1\nNo.</think>(1) 2\n(4)", tags: OBIOBO}
  - {response: "[THINK]Perhaps\n(0) 1\nNo.[/THINK](1) 2\n(4)", tags: OBIOBO}
  - {response: "analysisPerhaps\n(0) 1\nNo.assistantfinal(1) 2\n(4)", tags: OBIOBO}
  - {response: "(1) 2\n(4)\n|end response|\n\nThat is my final answer: two points.", tags: OBIOBO}
  - {response: "0: summary\n1: criticism\n2: continues 1\n\n(1) 2\n(4)", tags: OBIOBO}
  - {response: "(1) 2\n(4)\n\nHmm, there are no other arguments.", tags: OBIOBO}
  - {response: "(1) 2\n(4)\n\nWait, let me check. Line 0: summary.", tags: OBIOBO}
  - {response: "(1) 2\n(4)\n\nAlternatively:\n(0) 1", tags: OBIOBO}
  - {response: "(1) 2\nWait, I missed one:\n(4)", tags: OBIOBO}
  - {response: "First:\n```\n(0)\n```\nHere is the answer:\n```\n(1) 2\n(4)\n```", tags: OBIOBO}
  - {response: "(1) 2 (baseline), (4) (equation)", tags: OBIOBO}
  - {response: "(1) 2\n(4)\n\n(2) Why is \"B\" fixed in Eq. (4)?", tags: OBIOBO}
  - {response: "(x) y z\n(w)", tags: OOOOOO, unreadable: true}
  - {response: "0) This paper proposes a pruning method for CNNs.\n1) 1. The baseline in Table 2 isn't", tags: OOOOOO, unreadable: true}
  - {response: "1 2\n4", tags: OBIOBO}
  - {response: "- Weak baseline (lines 1-2)\n- Unclear constant (line 4)", tags: OBIOBO}
  - {response: "2) I would expect a gap of 3-5 points with tuning.\n4) It asks why.", tags: OOBOBO}
  - {response: "(1) 2\n(4)\nIf the passage has no arguments, the answer is: none", tags: OBIOBO}
  - {response: "Line 0: a summary\nLine 3: a heading\n\nnone", tags: OOOOOO}
  - {response: "(<first line>) <its other lines>", tags: OOOOOO, unreadable: true}

am_bio:
  - {response: "- O\n- B\n- I\n- O\n- B\n- O", tags: OBIOBO}
  - {response: "Response:\n\no\nb\ni\n\no\nb\no", tags: OBIOBO}
  - {response: "O B I O B O", tags: OBIOBO}
  - {response: "I tagged each line Below:\n```\nO\nB\nI\nO\nB\nO\n```", tags: OBIOBO}
  - {response: "| Line | Tag |\n|---|---|\n| 0 | O |\n| 1 | B |\n| 2 | I |\n| 3 | O |\n| 4 | B |\n| 5 | O |", tags: OBIOBO}
  - {response: "This paper proposes a pruning method for CNNs. (O)\n1. The baseline in Table 2 isn't tuned. (B)\nI would expect a gap of 3-5 points with tuning. (B)\nMinor: (O)\n- Why is \"B\" fixed in Eq. (4)? (I)\nMinor: (O)", tags: OBBOIO}
  - {response: "- O\n- B\n- I", tags: OBIOOO, noted: true}
  - {response: "- B\n- I\n- I\n- I\n- I\n- I\n- I\n- I", tags: BIIIII, noted: true}
  - {response: "I am unable to label this.", tags: OOOOOO, unreadable: true}
  - {response: "Line 1: B\nLine 2: I\nLine 4: B", tags: OBIOBO}
  - {response: "B: 1, 4\nI: 2", tags: OBIOBO}
  - {response: "Here are the B/I/O tags:\nO\nB\nI\nO\nB\nO", tags: OBIOBO}
  - {response: "I'm sorry, I cannot.", tags: OOOOOO, unreadable: true}
  - {response: "O  # summary\nB  # no tuning\nI  # supports it\nO  # heading\nB  # a question\nO  # heading", tags: OBIOBO}
  - {response: "none\n\nI checked whether each line starts an argument (B), continues one (I) or is outside (O).", tags: OOOOOO}
  - {response: "There are three kinds of sentence: B, I, and O. The order matters.", tags: OOOOOO, unreadable: true}
  - {response: "O summary\nB criticism\nI support\nO heading\nB question\nO heading", tags: OBIOBO}
  - {response: "Line 1: B\nLine 2: I\nLine 4: B\nAll other lines: O", tags: OBIOBO}
  - {response: "{\"0\": \"O\", \"1\": \"B\", \"2\": \"I\", \"3\": \"O\", \"4\": \"B\", \"5\": \"O\"}", tags: OBIOBO}

am_bio_cot:
  - {response: "So the answer should be:\nO B I O B O\n\nPassage:\nInvented.\n\nSo the answer should be:\nB", tags: OBIOBO}
  - {response: "Line 0 reads \"This paper proposes a pruning method for CNNs.\" It is outside all arguments.\nLine 1 reads \"1. The baseline in Table 2 isn't tuned.\" It starts an argument.\nLine 2 reads \"I would expect a gap of 3-5 points with tuning.\" It continues the argument.\nLine 3 rea", tags: OBIOOO, noted: true}
  - {response: "We now read \"- Why is \"B\" fixed in Eq. (4)?\". It is a question, so its label is \"B\".\nWe now read \"Minor:\". We label it 'I'.", tags: OOOOBI, noted: true}
  - {response: "Line 1 starts an argument.\nLine 2 is part of the same argument.\nLine 3 is not part of an argument.\nSo the answer should be:", tags: OBIOOO, noted: true}
  - {response: "Line 0 looks like a \"B\".\nSo the answer should be:\n- O\n- B\n- I\n- O\n- B\n- O", tags: OBIOBO}
  - {response: "Reading on.\n\n**So the answer should be:** O, B, I, O, B, O", tags: OBIOBO}

am_concrete:
  - {response: "- |START| 1. The baseline in Table 2 isn't tuned.\n- I would expect a gap of 3-5 points with tuning.\n- |START| - Why is \"B\" fixed in Eq. (4)?", tags: OBIOBO}
  - {response: "|START| Why is “B” fixed in Eq. (4)?\n|START| The baseline in Table 2 isn't tuned.", tags: OBOOBO}
  - {response: "|START| - Why is \"B\" fixed in Eq. (4)?\nMinor:", tags: OOOOBI}
  - {response: "|START| The baseline was not tuned.\n|START| - Why is \"B\" fixed in Eq. (4)?", tags: OOOOBO, noted: true}
  - {response: "|START| - Why is \"B\" fixed in Eq. (4)?\n|START| I would expect a gap", tags: OOOOBO, noted: true}
  - {response: "This paper proposes a pruning method for CNNs.\n1. The baseline in Table 2 isn't tuned.\nI would expect a gap of 3-5 points with tuning.\nMinor:\n- Why is \"B\" fixed in Eq. (4)?\nMinor:", tags: OOOOOO, unreadable: true}
  - {response: "|START| An invented first line.\nI would expect a gap of 3-5 points with tuning.", tags: OOIOOO, noted: true}
  - {response: "I found a minor issue with the paper.", tags: OOOOOO, unreadable: true}
  - {response: "1. I would expect a gap of 3-5 points with tuning.\n2. This paper proposes a pruning method for CNNs.\n3. The baseline in Table 2 isn't tuned.", tags: BBBOOO}
  - {response: "|START|\nAn invented line.", tags: OOOOOO, noted: true}
  - {response: "|START| I would expect a gap of 3-5 points with tuning and more seeds.", tags: OOOOOO, noted: true}
  - {response: "[[\"1. The baseline in Table 2 isn't tuned.\", \"I would expect a gap of 3-5 points with tuning.\"], [\"- Why is \\\"B\\\" fixed in Eq. (4)?\"]]", tags: OBIOBO}
  - {response: "1. The baseline in Table 2 isn't tuned.\nI would expect a gap of 3-5 points with tuning.\n\n- Why is \"B\" fixed in Eq. (4)?", tags: OBIOBO}

ape_indices_cot:
  - {response: "Review line 0 is answered by no reply line.\nReview line 1 is answered by reply lines 1 2.\nReview line 2 is answered by reply lines 1-2.\nReview li", pairs: [[[1, 2], [1, 2]]], noted: true}

ape_match:
  - {response: "argument 0 : rebuttal 0\n|begin response|\nargument 1 : rebuttal 1", pairs: [[[1, 2], [1, 2]], [[4], [3]]]}
  - {response: "argument 0 : rebuttal 0\nargument 1 : rebuttal 1 7", pairs: [[[1, 2], [1, 2]], [[4], [3]]], noted: true}

ape_json:
  - {response: "{\"pairs\": []}", pairs: []}
  - {response: "{'pairs': [{'review': [4], 'reply': [3],}, {'review': [1, 2], 'rep", pairs: [[[4], [3]]]}

ape_indices:
  - {response: "argument 0 (1 2) : 1 2\n|begin response|\nargument 1 (4) : 3", pairs: [[[1, 2], [1, 2]], [[4], [3]]]}
  - {response: "argument 0 (1 2) : 1 2\n|begin response|\nargument 0 (4) : 3", pairs: [[[4], [3]]]}
  - {response: "Argument 0: Rebuttal 0", pairs: [], noted: true}
  - {response: "I cannot pair these 2 passages.", pairs: [], unreadable: true}
  - {response: "- argument 0 (1 2) : 1 2\n- argument 1 (4) : 3\n|end of answer|", pairs: [[[1, 2], [1, 2]], [[4], [3]]]}
  - {response: "Argument 0 (1, 2): 1, 2\nArgument 0 (4): 3", pairs: [[[1, 2], [1, 2]], [[4], [3]]]}
  - {response: "argument 0 (lines 1 to 2) : lines 1 to 3", pairs: [[[1, 2], [1, 2, 3]]]}
  - {response: "- argument 0 (1 2) : none\n- argument 1 (4) : 3", pairs: [[[4], [3]]]}
  - {response: "- argument 0 (4) : 3 17", pairs: [[[4], [3]]], noted: true}
  - {response: "none", pairs: []}
  - {response: "argument 0 (1 2) : 1 2  # baseline\nargument 1 (4) : 3  # convexity", pairs: [[[1, 2], [1, 2]], [[4], [3]]]}
  - {response: "argument 0 (4) : 3\n\nNote: Lines 0 and 4 of the reply are courtesies.", pairs: [[[4], [3]]]}
  - {response: "(0)\n(1)", pairs: [], unreadable: true}
  - {response: "argument 0 (a b) : x y z", pairs: [], unreadable: true}
  - {response: "1 : none\n4 :", pairs: []}
  - {response: "0 (1 2) : 0 (1 2)\n1 (4) : 1 (3)", pairs: [[[1, 2], [1, 2]], [[4], [3]]]}
  - {response: "0 (REVIEW 1 2) : 1 2\n1 (REVIEW 4) : 3", pairs: [[[1, 2], [1, 2]], [[4], [3]]]}
  - {response: "Argument 1 is about line 4. Line 0 is a courtesy.\n\nargument 0 (1 2) : 1 2\nargument 1 (4) : 3", pairs: [[[1, 2], [1, 2]], [[4], [3]]]}

ape_concrete:
  - {response: "- argument 0\n  - 1. The baseline in Table 2 isn't tuned.\n- rebuttal 0\n  - Response: we re-tuned the baseline.\n  - The gap is now 1 point.", pairs: [[[1], [1, 2]]]}
  - {response: "**Argument 1:** Why is \"B\" fixed in Eq. (4)?\n\n**Rebuttal 1:** B is fixed to keep Eq. (4) convex.", pairs: [[[4], [3]]]}
  - {response: "argument 0\nWhy is \"B\" fixed in Eq. (4)?\nrebuttal 0\n**|START|** B is fixed to keep Eq. (4) convex.", pairs: [[[4], [3]]]}
  - {response: "argument 0\nAn invented point.\nrebuttal 0\nAn invented answer.", pairs: [], noted: true}
  # A begin marker between two pairs starts a new answer only if the numbering starts again, or after a retraction.
  - {response: "argument 0\nI would expect a gap of 3-5 points with tuning.\nrebuttal 0\nThe gap is now 1 point.\n|begin response|\nargument 1\nWhy is \"B\" fixed in Eq. (4)?\nrebuttal 1\nB is fixed to keep Eq. (4) convex.", pairs: [[[2], [2]], [[4], [3]]]}
  - {response: "|begin response|\nargument 1\nI would expect a gap of 3-5 points with tuning.\nrebuttal 1\nThe gap is now 1 point.\n\n|begin response| argument 2\nWhy is \"B\" fixed in Eq. (4)?\nrebuttal 2\nB is fixed to keep Eq. (4) convex.", pairs: [[[2], [2]], [[4], [3]]]}
  - {response: "argument 0\nI would expect a gap of 3-5 points with tuning.\nrebuttal 0\nThe gap is now 1 point.\n|begin response|\nargument 0\nWhy is \"B\" fixed in Eq. (4)?\nrebuttal 0\nB is fixed to keep Eq. (4) convex.", pairs: [[[4], [3]]]}
  - {response: "argument 0\nI would expect a gap of 3-5 points with tuning.\nrebuttal 0\nThe gap is now 1 point.\nSorry, that is wrong.\n|begin response|\nargument 1\nWhy is \"B\" fixed in Eq. (4)?\nrebuttal 1\nB is fixed to keep Eq. (4) convex.", pairs: [[[4], [3]]]}

ape_matrix:
  - {response: "0 0 0 0 0\n0 1 1 0 0\n0 1 1 0 0\n0 0 0 0 0\n0 0 0 1 0\n0 0 0 0 0", pairs: [[[1, 2], [1, 2]], [[4], [3]]]}
  - {response: "The matrix is 6 x 5:\n00000\n01100\n01100\n00000\n00010\n00000", pairs: [[[1, 2], [1, 2]], [[4], [3]]]}
  - {response: "0 0 0 0 0\n0 1 1 0 0 1\n0 1", pairs: [[[1], [1, 2]], [[2], [1]]], noted: true}
  - {response: "0 0 0 0 0  (no reply)\n0 1 1 0 0  (answered)\n0 1 1 0 0  (answered)\n0 0 0 0 0  (no reply)\n0 0 0 1 0  (answered)\n0 0 0 0 0  (no reply)", pairs: [[[1, 2], [1, 2]], [[4], [3]]]}
  - {response: "[[0 0 0 0 0] [0 1 1 0 0] [0 1 1 0 0] [0 0 0 0 0] [0 0 0 1 0] [0 0 0 0 0]]", pairs: [[[1, 2], [1, 2]], [[4], [3]]]}

am_json:
  - {response: "{\"arguments\": [[1, 3, 2], [5, 4]]}", tags: OBIIBI}
  - {response: "{\"arguments\": [[1, 2], [4]], \"explanation\": \"The other lines are not arguments.\"}", tags: OBIOBO}
  - {response: "{\"arguments\": [[1, 2], [4]], \"non_arguments\": [0, 3, 5], \"confidence\": 0.9}", tags: OBIOBO}
  - {response: "```json\n{\"arguments\": [\n[1, 2], // no tuning\n[4] // not explained\n]}\n```", tags: OBIOBO}
  - {response: "{\"arguments\": [[1, 2], [4]], \"other_lines\": [0, 3], \"lines\": 6}", tags: OBIOBO}
  - {response: "{\"arguments\": [[1, 2], [4]], \"explanation\": \"It was cut o", tags: OBIOBO}
  - {response: "{\"explanation\": \"Lines [0, 1] only sum up.\", \"arguments\": []}", tags: OOOOOO}
  - {response: "{\"arguments\": [[FIRST, NEXT], [FIRST]]}", tags: OOOOOO, unreadable: true}

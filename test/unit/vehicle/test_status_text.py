from drci_ros.vehicle.status_text import StatusTextQueue


def test_texts_are_sent_as_short_ascii_lines_at_10_hz():
    sent = []
    queue = StatusTextQueue(lambda severity, line: sent.append((milliseconds, severity, line)))
    queue.enqueue_text("Follow started", False)
    queue.enqueue_text("Follow refused: " + "décalé " * 6, True)
    queue.enqueue_text("x" * 9999, True)
    for milliseconds in range(0, 2000, 55):
        queue.run_cycle(milliseconds / 1000)
    assert sent[:3] == [
        (0, 5, "Follow started"),
        (110, 4, "Follow refused: d?cal? d?cal? d?cal? d?cal?"),
        (220, 4, "d?cal? d?cal?"),
    ]
    assert len(sent) == 7
    assert max(len(line) for *_, line in sent) == 49

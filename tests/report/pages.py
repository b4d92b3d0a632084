"""Reading a report or a drawing as a browser would."""

from html.parser import HTMLParser

AWKWARD_NAMES = ["<script>alert(1)</script>", "$x^2$", r"$\nope$", 'a "b" & c', "_hidden", "温度"]


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.elements = []  # (tag, attributes, the text it starts with)
        self._is_open = False
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.elements.append([tag, dict(attrs), ""])
        self._is_open = True

    def handle_endtag(self, tag):
        self._is_open = False

    def handle_data(self, data):
        if self._is_open:
            self.elements[-1][2] += data

    def texts(self, *tags):
        return [text for tag, _, text in self.elements if tag in tags]

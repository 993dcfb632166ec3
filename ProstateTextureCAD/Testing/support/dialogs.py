"""File dialogs, questions and the browser, answered from a list."""


class FakeDialogs:
    def __init__(self):
        self.answers, self.shown = [], []

    def ask(self, *arguments, **_):
        self.shown.append(arguments)
        answer = self.answers.pop(0)
        return answer if isinstance(answer, bool) else str(answer)

    getOpenFileName = getSaveFileName = getExistingDirectory = ask

    def openUrl(self, url):
        self.shown.append((url,))
        return True


dialogs = FakeDialogs()

"""pgmpy's inference on an export gives the model's own predictions."""

from tests.export.cases import ask, assert_sound, both_smoothings, every_model, near, stream, trained


@every_model
@both_smoothings
def test_variable_elimination_gives_the_posterior(kind, smoothing):
    model = trained(kind, smoothing)
    network = model.to_pgmpy()
    assert_sound(network)
    for x, _ in stream(12, seed=1):
        assert ask(network, "class", model.to_evidence(x)) == near(model.predict_proba_one(x))

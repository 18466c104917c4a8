import pytest

import antivenom as av


def test_fine_tuning_lowers_the_extra_loss_in_a_copy(events, tmp_path):
    data, folder = events
    model = av.load(folder)
    before, tokens = model.fingerprint(), av.held_out(model, data, 8)[0][0][None]

    def state_size(learner, step=0):
        return sum(site.norm.mean() for site in learner.run(tokens, record=av.Record()).trace.values())

    scores = av.fine_tune(model, data, tmp_path / "tuned", extra_loss=state_size, steps=30)
    assert state_size(av.load(tmp_path / "tuned")) < state_size(model) / 2
    assert model.fingerprint() == before and scores["accuracy"].n > 0
    with pytest.raises(av.InputError, match="not empty"):
        av.fine_tune(model, data, folder)

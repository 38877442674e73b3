from django.contrib.auth.models import User


def test_a_token_lasts_as_long_as_its_key_is_a_fallback_and_the_password_stays(echo, client, settings):
    user = User.objects.create_user("ada", password="first")
    token = echo.create("c", owner=user).issue_token(user)

    def status():
        headers = {"Authorization": f"Bearer {token}"}
        return client.get("/agents/echo/c/get-messages", headers=headers).status_code

    old, settings.SECRET_KEY = settings.SECRET_KEY, "a new key"
    assert status() == 403
    settings.SECRET_KEY_FALLBACKS = ["an older key", old]
    assert status() == 200
    user.set_password("second")
    user.save()
    assert status() == 403

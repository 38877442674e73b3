from playwright.async_api import expect

from tests.browser.widget import tokens


async def test_an_open_chat_goes_on_after_its_visitor_signs_in(visit, django_user_model):
    user = await django_user_model.objects.acreate_superuser("ada", password="secret")
    chat = await visit("/chat/rated")
    await chat.send("tokens=3")
    await expect(chat.replies).to_have_text([tokens(3)])
    await chat.look("visitor")

    login = await chat.page.context.new_page()
    await login.goto("/admin/login/?next=/chat/rated")
    await login.get_by_label("Username").fill("ada")
    await login.get_by_label("Password").fill("secret")
    await login.get_by_role("button", name="Log in").click()
    await expect(login.locator(".ac-markdown")).to_have_text([tokens(3)])
    await login.close()

    await chat.send("tokens=2")
    await expect(chat.replies).to_have_text([tokens(3), tokens(2)])
    await chat.button("Good reply").last.click()  # The page's CSRF token is from before the sign-in.
    await expect(chat.button("Good reply").last).to_have_attribute("aria-pressed", "true")
    assert "403" in chat.errors.pop()
    await expect(chat.alert).to_be_empty()
    await chat.look("visitor-signed-in")
    turns = (await user.agent_conversations.aget()).submissions.order_by("pk")
    assert [(turn.source, turn.user_id) async for turn in turns] == [("visitor", None), ("client", user.pk)]
